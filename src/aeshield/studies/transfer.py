"""Score how well one model's adversarial examples carry over to another."""

from collections.abc import Mapping

from aeshield.core.model import Model
from aeshield.datasets.store import Split
from aeshield.evaluation import score
from aeshield.params import AttackRecipe
from aeshield.studies.adversarial import AdversarialSet, unpack_set
from aeshield.studies.records import Records


def score_transfer(
    records: Records, model: Model, clean: Split, sets: Mapping[str, AdversarialSet], recipe: AttackRecipe
) -> None:
    """Record the model's outcome on each source's set, and how many of its right answers each one spoils."""
    target = records.shared["classifier"]
    before = score(model, clean.images, clean.labels)
    for source, stored in sets.items():
        threat = "semi_white" if source == target else "black_box"
        key = {"defense": "none", "threat": threat, "source": source, "attack": "transfer", "norm": recipe.norm}
        records.add_outcome(before, **key)
        for eps, images, warnings in unpack_set(stored, clean.images, "transfer", recipe):
            after = score(model, images, clean.labels, eps=eps)
            records.add_outcome(after, *warnings, **key)
            counts = {"right_before": before.correct_accepted, "spoiled": int((before.correct & ~after.correct).sum())}
            records.add("transfer", parameters=model.n_parameters, source=source, norm=recipe.norm, eps=eps, **counts)
            if source == target and eps == recipe.eps[len(recipe.eps) // 2]:
                records.add_examples(clean.images, view="clean", attack="transfer", eps=eps)
                records.add_examples(images - clean.images, view="perturbation", attack="transfer", eps=eps)
