"""What lets an avatar act: the face, the hands and the twist joints."""
