"""Guesses what a missing name is, from its uses and its spelling, and what else it could be."""

from __future__ import annotations

import re
from collections.abc import Mapping

from autodiff_fix.verify.observation import Json
from autodiff_fix.verify.probe.stand_ins import SIZE
from autodiff_fix.verify.snippets.usage import Usage

_OF_OPTIMIZERS = {
    *("zero_grad", "step", "param_groups", "state_dict", "load_state_dict", "apply_gradients"),
    *("apply", "minimize", "learning_rate", "iterations", "build", "variables"),
}
_OF_MODELS = {
    *("parameters", "named_parameters", "trainable_variables", "trainable_weights", "eval"),
    *("predict", "zero_grad", "get_weights", "trainable"),
}
_OF_TENSORS = {
    *("shape", "size", "to", "cuda", "cpu", "view", "reshape", "float", "long", "detach", "numpy"),
    *("item", "mean", "sum", "unsqueeze", "squeeze", "dtype", "device", "data", "grad", "clone"),
    *("permute", "transpose", "flatten", "type", "contiguous", "requires_grad", "requires_grad_"),
    *("fill_", "gather", "max", "argmax", "pow", "abs", "T", "t", "dim", "ndim", "backward", "exp"),
    *("log", "repeat", "expand", "split", "chunk", "astype", "double", "norm", "std", "type_as"),
    *("detach_", "add_", "mul_", "copy_", "zero_", "clamp", "clamp_", "numel", "tolist"),
    *("assign", "assign_sub", "assign_add", "normal_", "resize_", "view_as", "min", "square"),
}
_IN_PLACE_METHOD = re.compile(r"[a-z]\w*[^\W_s]_")  # A plural is what scikit-learn has fitted.


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_OPTIMIZER = _words("opt optim optimizer optimiser solver adam sgd")
_MODEL = _words(
    "model net network generator gen g discriminator disc dis d critic actor encoder decoder enc "
    "dec policy classifier backbone head rnn lstm gru cell layer teacher student vae cnn mlp q"
)
_SCORES = _words("discriminator disc dis d critic value")
_LOSS = _words("loss criterion bce mse entropy objective cost penalty error nll elbo crit")
_COUNT = _words(
    "n num size dim dims epochs epoch steps step iterations iters count length len units width "
    "height channels classes features rounds samples paths interval every freq seed nz ngf ndf nc "
    "bs layers depth workers idx i k t episodes"
)
_RATE = _words(
    "lr rate gamma beta beta1 beta2 b1 b2 alpha lambda lam lambd eps epsilon tau momentum decay "
    "weight coef coeff scale temperature dropout clip sigma dt factor threshold discount"
)
_FIRST = _words("start starting first begin initial init last resume current")
_INDEX = _words("action actions token tokens ids indices index classes label labels")
_TEXT = _words("path dir file filename name root folder url prefix")
_OFF = _words(
    "resume debug eval evaluate test cuda gpu amp fp16 distributed load save pretrained dry done "
    "verbose wandb checkpoint"
)
_HOLDER = _words("args opt opts cfg config conf hparams params flags self env writer logger")
_BATCHES = _words("loader dataloader dataset batches ds")
_DATA_KINDS = ("tensor", "indices", "array")


def roles(usages: Mapping[str, Usage], declared: Mapping[str, Json]) -> dict[str, Json]:
    found = {name: _role(name, usage) for name, usage in usages.items()}
    for name in found.keys() & declared.keys():
        found[name] = _as_declared(name, found[name], declared[name], usages[name])
    trained = [
        set(_split(name)) - _OPTIMIZER for name, it in found.items() if it["kind"] == "optimizer"
    ]
    for name, role in found.items():  # `refiner`, beside `refiner_opt`.
        if "form" in role and role["kind"] == "object" and set(_split(name)) in trained:
            role.update(kind="model", form="rows")
    for name, role in found.items():  # `for layer in self.layers: x = layer(x)`.
        item = role.get("yields")
        if isinstance(item, str) and "form" in found.get(item, {}):
            found[name] = {**role, "kind": "models"}
    for name, role in found.items():
        usage = usages[name]
        if role["kind"] == "model":
            role["uses"] = sorted(usage.attributes - _OF_MODELS)
            role["parts"] = [
                it for it in role["uses"] if found[it]["kind"] == "model" and it != name
            ]
        is_computed = usage.marks & {"operand", "loss"} or usage.attributes & {"item", "mean"}
        is_no_data = role["kind"] not in _DATA_KINDS and "loss" in usage.marks
        if is_no_data or (is_computed and (role["kind"] == "model" or "form" in role)):
            role["as_result"] = _plain_role(name, _split(name), usage)  # `q1 = self.q1(x)`.
        is_trained = role["kind"] in ("model", "variable", "variables")
        takes_part = usage.marks & {"called", "operand"} or role.get("uses")
        if is_trained and not takes_part:
            role["unmentioned"] = True  # So a function that is out of sight must be using it.
    for name, role in list(found.items()):
        returns = role.get("returns")
        builds = isinstance(returns, str) and found.get(returns, {}).get("kind") in (
            "model",
            "optimizer",
        )
        if role["kind"] == "model" and builds:
            found[name] = {"kind": "object", "returns": returns}
    found["context"] = {"kind": "object"}
    return found


def _as_declared(name: str, guess: Json, declared: Json, usage: Usage) -> Json:
    """Names are known by their last word, so a declaration counts only if the uses agree."""
    kind, is_called = declared["kind"], "called" in usage.marks
    if guess["kind"] in ("optimizer", "model") and kind != "optimizer":
        return guess
    if guess["kind"] == "variables" and not is_called:
        return guess
    if kind == "int" and guess.get("value") == 0:
        return guess
    if kind == "model":
        returns = {"returns": usage.returns} if usage.returns else {}
        form = "column" if set(_split(name)) & _SCORES else "rows"
        return {"kind": "model", "form": form, **returns}
    if kind == "optimizer":
        return guess if is_called else declared
    if kind == "variable":
        return declared if guess["kind"] in (*_DATA_KINDS, "float", "int") else guess
    is_plain = not is_called and not usage.attributes & _OF_TENSORS and not usage.yields
    is_plain = is_plain and not usage.parts and not usage.marks & {"loss", "keyed", "source"}
    is_switch = isinstance(declared.get("value"), bool) and guess["kind"] == "value"
    if is_switch and set(_split(name)) & _OFF:
        return guess
    return declared if kind != "model" and is_plain else guess


def _split(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+\d?", name)]


def _role(name: str, usage: Usage) -> Json:
    words = _split(name)
    said, last = set(words), "".join(words[-1:])
    marks, attributes = usage.marks, usage.attributes
    is_called = "called" in marks
    calls = {"returns": usage.returns} if usage.returns else {}
    if name == "self" or marks & {"object", "decorates"}:
        return {"kind": "object", "decorates": "decorates" in marks}
    steps = "apply_gradients" in attributes or {"zero_grad", "step"} <= attributes
    if steps or (said & _OPTIMIZER and attributes <= _OF_OPTIMIZERS and not is_called):
        return {"kind": "optimizer"}
    looks_like_model = bool(said & _MODEL) and not said & _LOSS and not name.endswith(" result")
    is_used_as_one = (is_called and "discarded" not in marks) or last in ("model", "net", "network")
    if attributes & _OF_MODELS or (looks_like_model and is_used_as_one):
        return {"kind": "model", "form": "column" if said & _SCORES else "rows", **calls}
    if is_called:
        if "discarded" in marks and not usage.returns:
            return {"kind": "object", "is_sink": True}
        return {"kind": "object", "form": "scalar" if said & _LOSS else "same", **calls}
    if "source" in marks and "watched" not in marks:
        is_plural = "sequence" in marks or usage.yields is not None
        return {"kind": "variables" if is_plural else "variable", "shape": [SIZE, SIZE]}
    if usage.parts:
        return {"kind": "tuple", "parts": usage.parts}
    if attributes and attributes <= {"append", "extend", "clear"}:
        return {"kind": "list"}
    if (usage.yields and "detach" not in attributes) or last in _BATCHES:
        return {"kind": "object", "yields": usage.yields or ["inputs", "targets"]}
    is_batch = "indexed" in marks and last in ("data", "batch", "sample") and not attributes
    is_holder = name.lower() in _HOLDER and "operand" not in marks
    others = [each for each in attributes - _OF_TENSORS if not _IN_PLACE_METHOD.fullmatch(each)]
    if "keyed" in marks or others or is_batch or is_holder:
        return {"kind": "object"}
    return _plain_role(name, words, usage)


def _plain_role(name: str, words: list[str], usage: Usage) -> Json:
    said, last, marks = set(words), "".join(words[-1:]), usage.marks
    shape = {"shape": [SIZE, SIZE]}
    if "loss" in marks:
        return {"kind": "tensor", "is_loss": True, **shape}
    if "array" in marks or "astype" in usage.attributes:
        return {"kind": "array", **shape}
    if not usage.attributes and "watched" not in marks and not name.endswith((" result", " item")):
        if last in ("done", "terminated", "truncated", "terminal") and "condition" in marks:
            return {"kind": "done"}
        if last == "rank" or (said & _FIRST and said & {"epoch", "step", "iter", "iteration"}):
            return {"kind": "int", "value": 0}
        if last == "device":
            return {"kind": "device"}
        if last == "shape":
            return {"kind": "value", "value": [SIZE]}
        if last in _TEXT:
            return {"kind": "value", "value": name}
        if (
            "size" in marks
            or last in _COUNT - {"t", "features", "samples"}
            or words[:1] in (["n"], ["num"])
        ):
            return {"kind": "int", "value": SIZE}
        if "condition" in marks and not marks & {"operand", "passed"}:
            return {"kind": "value", "value": not said & _OFF}
        if said & _RATE or "compared" in marks:
            return {"kind": "float", "value": 0.1 if said & {"lr", "rate"} else 0.5}
        if last in ("training", "shuffle"):
            return {"kind": "value", "value": True}
    if last in _INDEX and not said & {"real", "fake"}:
        return {"kind": "indices", "shape": [SIZE]}
    return {"kind": "tensor", **shape}


def alternatives(role: Json) -> list[Json]:
    """Other guesses, likeliest first."""
    kind = role["kind"]
    shapes = [
        [SIZE],
        [SIZE, 1],
        [SIZE, SIZE],
        [SIZE, SIZE, SIZE],
        [SIZE, 3, 32, 32],
        [],
        [32, SIZE],
    ]
    forms = ["rows", "column", "flat", "same", "scalar"]
    options: list[Json] = []
    if kind in _DATA_KINDS:
        options += [{"kind": "tensor", "shape": shape} for shape in shapes[:3]]
        options += [{"kind": "float", "value": 1.0}, {"kind": "int", "value": SIZE}]
        options += [{"kind": "indices", "shape": shape} for shape in shapes[:3]]
        options += [{"kind": "tensor", "shape": shape} for shape in shapes[3:]]
        options += [{"kind": "array", "shape": [SIZE, SIZE]}, {"kind": "value", "value": None}]
    elif kind in ("variable", "variables"):
        options += [{**role, "kind": "variable" if kind == "variables" else "variables"}]
        options += [{**role, "shape": shape} for shape in ([SIZE], [], [SIZE, 1])]
    elif kind == "model":
        options += [{**role, "form": form} for form in forms]
    elif kind == "object" and "form" in role:
        options += [{**role, "kind": "model", "form": "rows"}]
        options += [{**role, "form": form} for form in forms]
    elif kind == "object" and "yields" in role:
        options += [{"kind": "tensor", "shape": [SIZE, SIZE]}]
    elif kind == "optimizer":
        options += [{**role, "form": "shared"}]
    elif kind in ("int", "float"):
        options += [{"kind": "int", "value": value} for value in (SIZE, 1)]
        options += [{"kind": "tensor", "shape": [SIZE, SIZE]}]
    elif isinstance(role.get("value"), bool):
        options += [{**role, "value": not role["value"]}]
    return [option for option in options if option != role]
