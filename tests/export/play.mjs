// node play.mjs JOB.json: plays GLB and VRM files in three.js and three-vrm, and prints each shot's triangles' corners.
import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const from = (file) => import(pathToFileURL(`${process.env.NODE_PATH}/${file}`));
const THREE = await from("three/build/three.module.js");
const { GLTFLoader } = await from("three/examples/jsm/loaders/GLTFLoader.js");
const { VRMLoaderPlugin } = await from("@pixiv/three-vrm/lib/three-vrm.module.js");

function load(path) {
  const loader = new GLTFLoader().register(() => ({ name: "blank", loadTexture: async () => new THREE.Texture() }));
  if (path.endsWith(".vrm")) loader.register((parser) => new VRMLoaderPlugin(parser));
  return loader.parseAsync(new Uint8Array(readFileSync(path)).buffer, "");
}

function corners(scene, every) {
  const found = [];
  scene.updateMatrixWorld(true);
  scene.traverse((mesh) => {
    for (let at = 0; mesh.isSkinnedMesh && at < mesh.geometry.index.count; at += every) {
      const vertex = mesh.getVertexPosition(mesh.geometry.index.getX(at), new THREE.Vector3());
      found.push(mesh.localToWorld(vertex).toArray());
    }
  });
  return found;
}

const results = [];
for (const shot of JSON.parse(readFileSync(process.argv[2], "utf8"))) {
  const { scene, animations, userData: { vrm } } = await load(shot.file);
  if (shot.clip) {
    const mixer = new THREE.AnimationMixer(scene);
    mixer.clipAction(animations.find((clip) => clip.name === shot.clip)).play();
    mixer.setTime(shot.time);
  }
  if (vrm) {
    vrm.springBoneManager?.setInitState();
    vrm.humanoid.setNormalizedPose(shot.pose ?? {});
    for (const [name, weight] of Object.entries(shot.expressions ?? {})) vrm.expressionManager.setValue(name, weight);
    if (shot.gaze) vrm.lookAt.lookAt(new THREE.Vector3(...shot.gaze));
    for (let step = 0; step < (shot.steps ?? 1); step++) {
      vrm.update(1 / 60);
      scene.updateMatrixWorld(true);
    }
  }
  results.push(corners(scene, shot.every));
}
console.log(JSON.stringify(results));
