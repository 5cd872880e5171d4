"""Who made a VRM avatar, and what others may do with it. Blender imports this module, so it needs only Python."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from nsf.core.errors import NsfError, Option
from nsf.core.files import readable

PERMISSIONS = {
    "everyone": "Anyone may wear it",
    "licensees": "People with a licence from you may wear it",
    "profit": "Individuals may earn money with it",
    "companies": "Companies may use it",
    "sharing": "It may be passed on",
    "changes": "It may be changed",
    "sharing-changes": "Changed versions may be passed on",
    "no-credit": "You need not be credited",
    "violence": "Very violent uses",
    "sex": "Very sexual uses",
    "politics": "Political and religious uses",
    "hate": "Antisocial and hateful uses",
}


@dataclass(frozen=True)
class VrmMeta:
    name: str = ""
    """The file's name if empty."""
    author: str = ""
    allow: Collection[str] = ()
    """Among `PERMISSIONS`. With none, only the author may use the avatar."""
    licence_url: str = ""
    """Terms of your own, beside the VRM Public License that these settings fill in."""

    def __post_init__(self) -> None:
        for word in set(self.allow) - PERMISSIONS.keys():
            listed = ", ".join(PERMISSIONS)
            raise NsfError(f"Unknown permission {word!r}.", f"Give any of {listed} as ", Option("allow"), ".")

    def to_json(self, usual_name: str) -> dict[str, Any]:
        def widest(default: str, **values: str) -> str:
            return next((value for word, value in values.items() if word.replace("_", "-") in self.allow), default)

        return {
            "name": readable(self.name.strip() or usual_name),
            "authors": [readable(self.author.strip() or "unknown")],
            "licenseUrl": "https://vrm.dev/licenses/1.0/",
            "avatarPermission": widest("onlyAuthor", everyone="everyone", licensees="onlySeparatelyLicensedPerson"),
            "commercialUsage": widest("personalNonProfit", companies="corporation", profit="personalProfit"),
            "modification": widest(
                "prohibited", sharing_changes="allowModificationRedistribution", changes="allowModification"
            ),
            "creditNotation": widest("required", no_credit="unnecessary"),
            "allowRedistribution": "sharing" in self.allow,
            "allowExcessivelyViolentUsage": "violence" in self.allow,
            "allowExcessivelySexualUsage": "sex" in self.allow,
            "allowPoliticalOrReligiousUsage": "politics" in self.allow,
            "allowAntisocialOrHateUsage": "hate" in self.allow,
        } | ({"otherLicenseUrl": self.licence_url} if self.licence_url else {})
