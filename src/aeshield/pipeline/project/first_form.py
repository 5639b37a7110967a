"""Rewrite parameters of the first form, which had a section for each paper, as tables and studies.

The same models are trained under the same names, and the results have the same keys.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from aeshield.pipeline.params.trees import overlay
from aeshield.pipeline.project.comments import Comment, Key, comments_of, dump

_STUDY1_DEFENSES = ["none", "dae_hidden", "dae_output", "cascade", "ae", "pca", "retrain"]
# How the comments begin that aeshield itself wrote, and that would now be false.
_OUTDATED = (
    "# classical classifiers",
    "# classifiers that stand alone",
    "# more sizes of dae_hidden",
    "# qae_plus; a clean_rejection_rate",
    "# an attack stays inside",
    "# each recipe is put around",
    "# further attacks on every model",
    "# purifiers that learn nothing",
)


def rewrite_params(tree: Any, text: str) -> bytes:
    new = _Rewriting(tree)
    return dump(new.tree, new.comments(text, new.tree))


def rewrite_preset(base: Any, preset: Any, text: str) -> bytes:
    new = _Rewriting(overlay(base, preset))
    changes = _changes(_Rewriting(base).tree, new.tree)
    return dump(changes, new.comments(text, changes))


def _changes(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """Return what `overlay` needs to make `new` of `old`."""
    changed = {name: value for name, value in new.items() if old.get(name) != value}
    for name, value in changed.items():
        if isinstance(value, dict) and isinstance(old.get(name), dict):
            changed[name] = _changes(old[name], value)
    return changed | dict.fromkeys(name for name in old if name not in new)


class _Rewriting:
    def __init__(self, old: dict[str, Any]) -> None:
        self._old = old
        self._places: dict[Key, Key] = {(): (), ("report",): ("report",), ("defenses",): ("defenses",)}
        self._systems: dict[str, tuple[str, str]] = {}  # each model's file name: its classifier and defense
        self.tree = {name: old[name] for name in ("seeds", "threads", "backend", "device", "min_steps", "datasets")}
        self.tree |= {"studies": {}, "classifiers": {}, "defenses": {}, "attacks": {}}
        self.tree |= {"report": {"eps": old["report"]["eps"]}, "sources": old["sources"]}
        self._places |= {(name,): (name,) for name in self.tree}
        for section in ("networks", "study2.classifiers", "models"):
            self._systems |= {name: (name, "none") for name in self._table("classifiers", section).values()}

        adaptive = {name: value for name, value in old["adaptive"].items() if name != "attacks"}
        self._informed = [self._add("attacks", "strong", {"kind": "strong"} | adaptive, "adaptive")]
        blind2 = self._table("attacks", "study2.attacks")
        self._informed += self._table("attacks", "adaptive.attacks", **adaptive).values()
        self._study1()
        self._study2(blind2)
        self._around()
        self._other_studies()

    def comments(self, text: str, tree: dict[str, Any]) -> dict[Key, list[Comment]]:
        """Give each comment of the old text to the key that took its key's place in `tree`, or else to one above."""
        moved: dict[Key, list[Comment]] = defaultdict(list)
        for key, comments in comments_of(text).items():
            known = max((start for start in self._places if key[: len(start)] == start), key=len)
            place: Key = ()
            node = tree
            for name in (*self._places[known], *key[len(known) :]):
                if not (isinstance(node, dict) and name in node):
                    break
                place, node = (*place, name), node[name]
            for comment in comments:
                if not comment.text.startswith(_OUTDATED):
                    moved[place].append(comment)
        return moved

    def _study1(self) -> None:
        old, examples = self._old["study1"], self._old["study1"]["noise"]
        on_codes = _sizeless(old["code_classifier"])
        retrain = {
            "kind": "retrain",
            "gradient": old["retrain_gradient"],
            "examples": examples,
            "train": old["retrain"],
        }
        self._add("defenses", "dae", _sizeless(old["dae"]) | {"examples": examples}, "study1.dae")
        self._add("defenses", "dae_output", {"like": "dae"})
        self._add("defenses", "dae_hidden", {"like": "dae", "on_codes": on_codes})
        self._add("defenses", "ae", _sizeless(old["ae"]) | {"on_codes": on_codes}, "study1.ae")
        self._add("defenses", "cascade", {"like": "dae", "after": "ae"})
        self._add("defenses", "pca", _sizeless(old["pca"]) | {"on_codes": on_codes}, "study1.pca")
        self._add("defenses", "retrain", retrain)
        self._places |= {
            ("study1", "noise"): ("defenses", "dae", "examples"),
            ("study1", "code_classifier"): ("defenses", "dae_hidden", "on_codes"),
            ("study1", "retrain"): ("defenses", "retrain", "train"),
            ("study1", "retrain_gradient"): ("defenses", "retrain", "gradient"),
        }
        blind = _first(
            self._old["report"]["study1_attack"], self._table("attacks", "study1.attacks", with_validation=True)
        )
        attackers = dict(blind=blind, transfer={"sources": ["substitute"], "attacks": blind}, informed=self._informed)
        self._study("study1", ["mlp"], _STUDY1_DEFENSES, "study1", **attackers, retained=True)
        sizes = [
            self._add("defenses", f"dae_hidden_k{size}", {"like": "dae_hidden", "bottleneck": size})
            for size in old["sweep"]["bottlenecks"]
        ]
        if sizes:
            where = dict(datasets=old["sweep"]["datasets"], retained=True)
            self._study("sweep", ["mlp"], ["none", "dae_hidden", *sizes], "study1.sweep", **attackers, **where)

    def _study2(self, attacks: dict[str, str]) -> None:
        old = self._old["study2"]
        purifiers, controls = self._table("defenses", "study2.purifiers"), self._table("defenses", "study2.controls")
        for entry in (self.tree["defenses"][name] for name in controls.values()):
            if entry.get("kind") not in (None, "blur", "bit_depth"):
                entry["train"] = {"epochs": 0}
        defenses = ["none", *controls.values(), *purifiers.values()]
        if "qae" in purifiers:
            rule = dict(old["reject"])
            rule = (
                rule if (rate := rule.pop("clean_rejection_rate", None)) is None else {"coverage": round(1 - rate, 12)}
            )
            defenses.append(
                self._add("defenses", "qae_plus", {"kind": "reject", "after": "qae"} | rule, "study2.reject")
            )
        in_l2 = {"kind": "strong", "norm": "l2"} | self._old["certificates"]
        parts = dict(blind=_first(self._old["report"]["study2_attack"], attacks), informed=self._informed, score=True)
        parts |= dict(certify=["strong", self._add("attacks", "strong", in_l2, "certificates")], mixed=old["mixed"])
        self._study("study2", old["classifiers"], defenses, "study2", **parts)

    def _around(self) -> None:
        """Classifiers that had the same further defenses share a study."""
        recipes = self._table("defenses", "defenses.recipes")
        defenses = defaultdict(list, {name: ["none"] for name in self._old["models"]})
        for classifier, inner in (self._systems[name] for name in self._old["defenses"]["around"]):
            for shown, name in recipes.items():
                if inner != "none":
                    name = self._add("defenses", f"{self._shown(inner)}_{shown}", {"like": name, "after": inner})
                defenses[classifier].append(name)
        for same in dict.fromkeys(map(tuple, defenses.values())):
            classifiers = [name for name, its in defenses.items() if tuple(its) == same]
            self._study("robust", classifiers, same, "defenses.around", informed=self._informed)

    def _other_studies(self) -> None:
        transfer, game, noise = (dict(self._old[name]) for name in ("transfer", "game", "noise"))
        attack = transfer["attack"] | {"n_images": transfer["n_images"]}
        attacks = {
            "sources": transfer["models"],
            "attacks": [self._add("attacks", "transfer", attack, "transfer.attack")],
        }
        self._study("across", transfer["models"], ["none"], "transfer", transfer=attacks, summary=[])
        self._study("game", ["mlp"], ["dae_hidden"], "game", datasets=game.pop("datasets"), game=game, summary=[])

        attack = noise["attack"] | {"n_images": noise.pop("n_images"), "draws": self._old["adaptive"].get("draws", 10)}
        noise["attack"] = self._add("attacks", "on_a_device", attack, "noise.attack")
        systems = [self._systems[name] for name in noise.pop("models")]
        for classifiers in [[name] for name in dict(systems)] or [[]]:
            defenses = [defense for classifier, defense in systems if classifier in classifiers]
            self._study("noise", classifiers, defenses or ["none"], "noise", noise=noise, summary=[])
        if idle := [name for name in self._old["networks"] if name not in ("mlp", "substitute", *transfer["models"])]:
            self._study("other_networks", idle, ["none"], "")
        for part, keys in {"game": game, "noise": noise.keys() - {"attack"}}.items():
            self._places |= {(part, key): ("studies", part, part, key) for key in keys}

    def _study(self, name: str, classifiers: Iterable[str], defenses: Iterable[str], was: str, **parts: Any) -> None:
        entry: dict[str, Any] = {"classifiers": list(classifiers), "defenses": list(defenses)}
        summary = [defense for defense in defenses if self._shown(defense) in self._old["report"]["defenses"]]
        self._add("studies", name, entry | parts | {"summary": parts.get("summary", summary)}, was)
        for classifier in classifiers:
            self._systems |= {f"{classifier}_{self._shown(defense)}": (classifier, defense) for defense in defenses}

    def _table(self, table: str, section: str, **more: Any) -> dict[str, str]:
        """Move a section's entries into a table, and return their new names by their old ones."""
        entries = self._old
        for name in section.split("."):
            entries = entries.get(name) or {}
        self._places[tuple(section.split("."))] = (table,)
        names = {}
        for name, entry in entries.items():
            entry = _sizeless(entry) if table == "defenses" else dict(entry)
            entry |= {"clip": False} if table == "attacks" and name.endswith("_unclipped") else {}
            names[name] = self._add(table, name, entry | more, f"{section}.{name}")
        return names

    def _add(self, table: str, wanted: str, entry: dict[str, Any], was: str = "") -> str:
        """Return the entry's name: the wanted one or, if that is taken, one with a number."""
        entries = self.tree[table]
        name = next(
            name for name in (wanted, *(f"{wanted}_{n}" for n in range(2, len(entries) + 2))) if name not in entries
        )
        entries[name] = entry if name == wanted or table == "studies" else entry | {"shown_as": wanted}
        if was:
            self._places[tuple(was.split("."))] = (table, name)
        return name

    def _shown(self, defense: str) -> str:
        return self.tree["defenses"].get(defense, {}).get("shown_as", defense)


def _first(headline: str, names: dict[str, str]) -> list[str]:
    """A study's first attack is that of its headline."""
    return [names[name] for name in sorted(names, key=lambda name: name != headline)]


def _sizeless(recipe: dict[str, Any]) -> dict[str, Any]:
    """A defense takes the size of its classifier, which the first form made the user repeat."""
    rest = {key: value for key, value in recipe.items() if key != "size"}
    if rest.get("by_dataset"):
        rest["by_dataset"] = {dataset: _sizeless(changes) for dataset, changes in rest["by_dataset"].items()}
    return rest
