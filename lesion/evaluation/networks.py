"""What a model's networks are and how they were trained, in words, from the settings that were used."""

from lesion.evaluation.references import known_backbone
from lesion.evaluation.used_settings import Values
from lesion.evaluation.words import counted, listing, percent

VIEWS = {
    "full": "the whole image",
    "masked": "the image with the skin around the lesion blacked out",
    "crop": "a crop around the lesion",
    "enhanced": "a contrast-enhanced crop around the lesion",
}
_OPTIMISERS = {"adam": "Adam", "adamw": "AdamW", "adamax": "Adamax", "rmsprop": "RMSprop", "sgd": "SGD"}
_SCHEDULES = {"cosine": "with cosine decay", "plateau": "cut on plateaus", "constant": "held constant"}
_BALANCES = {"sampling": "class-balanced sampling", "weights": "class weights", "adjustment": "logit adjustment"}
_CHANGES = {"rotation": "rotations", "shift": "shifts", "zoom": "zooms", "colour": "changes of colour"}


def network_in_words(member: Values, trunks: Values) -> str:
    """What a member makes of the image."""
    kind, view = member["kind"], VIEWS.get(member.get("view", ""), "the image")
    if kind == "head":
        sources = (
            f"{known_backbone(trunks[n]['backbone'])[0]} on {VIEWS[trunks[n]['view']]}" for n in member["trunks"]
        )
        return "a classifier on frozen features from " + listing(sources, last=" and from ")
    if kind in ("fusion", "mask"):
        tuned = "fine-tuned" if member["training"]["epochs"] else "frozen, with new layers trained"
        how = tuned if member["pretrained"] or not member["training"]["epochs"] else "trained from random weights"
        extra = " to give both a class and an outline" if kind == "mask" else ""
        return f"{known_backbone(member['backbone'])[0]}, {how} on {view} at {member['size']} pixels{extra}"
    if kind == "plain":
        return f"a small convolutional network, trained from random weights on {view} at {member['size']} pixels"
    if kind == "svm":
        return f"a support vector machine with an approximate radial kernel, on {view} at {member['size']} pixels"
    return f"a network of the kind “{kind}”"


def side_inputs_in_words(member: Values) -> str:
    inputs = {"texture": "the texture features", "metadata": "the patient values"}
    return listing(words for name, words in inputs.items() if member.get(name))


def member_in_words(member: Values, trunks: Values) -> str:
    side = side_inputs_in_words(member)
    return network_in_words(member, trunks) + (f", with {side}" if side else "")


def training_in_words(training: Values) -> str:
    """What follows "was trained"."""
    frozen, epochs = training.get("frozen_epochs", 0), training["epochs"]
    length = ("at most " if "early_stopping" in training else "") + counted(frozen + epochs, "epoch")
    notes = [f"the first {frozen} with the backbone frozen"] if frozen and epochs else []
    if steps := training.get("fewest_steps"):
        notes.append(f"lengthened where needed to about {steps:,} steps in all")
    details = [f"learning rate {training['learning_rate']:g}, {_SCHEDULES[training['schedule']]}"]
    details += [
        f"{words} {training[name]:g}"
        for name, words in (
            ("batch_size", "batch size"),
            ("weight_decay", "weight decay"),
            ("mixup", "mixup with α"),
            ("layer_decay", "layer-wise decay of the rate"),
            ("weight_averaging", "moving average of the weights with decay"),
        )
        if name in training
    ]
    means = [f"{_OPTIMISERS[training['optimiser']]} ({'; '.join(details)})"]
    means += [_BALANCES[training["balance"]]] if "balance" in training else []
    moves = training.get("augmentation", {})
    changes = ["flips"] * (moves.get("flip", "none") != "none") + [w for name, w in _CHANGES.items() if name in moves]
    means += [f"random {listing(changes)}"] if changes else []
    text = f"for {length}{' (' + '; '.join(notes) + ')' if notes else ''} with {listing(means)}"
    if share := training.get("validation_fraction"):
        text += f", steered by the loss on a further {percent(share)} of the training images that was set aside"
    return text
