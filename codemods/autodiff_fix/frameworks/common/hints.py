"""What a name suggests. Asked only where the code itself does not tell."""

from __future__ import annotations

import re
from functools import cache

from autodiff_fix.frameworks.common.names import LOSS_ENDING
from autodiff_fix.index.vocabulary import words

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]+")
_ENDS_AS_A_LOSS = re.compile(f"{LOSS_ENDING}$")
_OPTIMIZER = words("opt opts optim optimizer optimiser optimizers optimiser solver adam sgd")
_FILLER = _OPTIMIZER | words("net network model module self nn")
_NETWORK = words("""
    model net network generator gen discriminator disc dis critic actor policy encoder decoder
    backbone trunk head classifier rnn lstm gru cell cnn mlp vae autoencoder student g d
""")
_DISCRIMINATOR = words("discriminator disc dis d netd adversary")
_LOSS_FUNCTION = words("loss losses criterion crit cost objective bce mse ce nll entropy")
_LOSS = _LOSS_FUNCTION | words("err error")
_JUDGED = words("generator gen g netg actor policy")
_TRAINED_ON = words("loss losses penalty")
_LABEL = words("label labels target targets true truth gt real y")
_DATA = words("batch data image images img imgs noise obs")
_SIDE_INPUTS = words("mask masks weight weights idx index indices args cfg config opt teacher")
_SETTINGS = words("args cfg config opt hparams mask masks weight coef eps epsilon smooth")
_FACTORS = words("lambda lamda lambd weight coef coeff scale gamma reg eps epsilon")
_DATA_SOURCES = words("loader dataloader trainloader dataset batches")
_BONUS = words("entropy ent bonus elbo likelihood")
_RECURRENT = words("rnn lstm gru cell recurrent")
_ADJUSTS = words("set update decay anneal adjust change reduce schedule")
_CUTS = words("detach detached repackage numpy np item stop")
_LOGS = words("print log logger logging info debug warning scalar scalars write format postfix")
_METERS = words("meter meters logger writer tracker monitor recorder window queue buffer memory")
_LOOK_UPS = words("get pop setdefault jvp")
_PREPARES = words("""
    init initial initialize zero zeros empty reset device prepare tokenize tokenizer
""")
_METRICS = words("accuracy auc")
_BACKWARD_HELPERS = words("accelerator fabric engine strategy scaler")


@cache
def words_of(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in _WORD.findall(name))


@cache
def _suggests(vocabulary: frozenset[str], name: str) -> bool:
    return not vocabulary.isdisjoint(words_of(name))


def suggests_optimizer(name: str) -> bool:
    return _suggests(_OPTIMIZER, name) and "sched" not in name.lower()


def suggests_network(name: str) -> bool:
    if suggests_loss(name) or suggests_optimizer(name):
        return False
    return _suggests(_NETWORK, name) or name.lower() in ("netg", "netd")


def suggests_discriminator(name: str) -> bool:
    return _suggests(_DISCRIMINATOR, name)


def suggests_judge(name: str) -> bool:
    """A discriminator or a critic, and not a model that joins one to the network that it judges."""
    is_judge = suggests_discriminator(name) or "critic" in words_of(name)
    return is_judge and not _suggests(_JUDGED, name)


def suggests_judged(name: str) -> bool:
    return _suggests(_JUDGED, name) and "critic" not in words_of(name)


def suggests_loss(name: str) -> bool:
    return _suggests(_LOSS, name)


def suggests_loss_function(name: str) -> bool:
    """A variable such as `errD` is a loss, but a function such as `dice_error` may be a metric."""
    return _suggests(_LOSS_FUNCTION, name)


def names_a_loss(name: str) -> bool:
    """Whether a class or function of that name is there to give a loss, or a term of one."""
    return _ENDS_AS_A_LOSS.search("_".join(words_of(name))) is not None


def has_loss_in_name(name: str) -> bool:
    """Unlike an entropy or an error, a loss is there to be trained on."""
    return _suggests(_TRAINED_ON, name)


def suggests_label(name: str) -> bool:
    return _suggests(_LABEL, name)


def suggests_data(name: str) -> bool:
    return suggests_label(name) or _suggests(_DATA, name)


def suggests_constant(name: str) -> bool:
    return suggests_data(name) or _suggests(_SETTINGS, name) or _suggests(_DATA_SOURCES, name)


def names_a_data_source(name: str) -> bool:
    return any(each in _DATA_SOURCES for each in words_of(name)[-1:])


def suggests_factor(name: str) -> bool:
    return _suggests(_FACTORS, name)


def may_be_prediction(name: str) -> bool:
    return not (suggests_data(name) or suggests_network(name) or _suggests(_SIDE_INPUTS, name))


def suggests_bonus(name: str) -> bool:
    return _suggests(_BONUS, name)


def suggests_cut(name: str) -> bool:
    return _suggests(_CUTS, name)


def suggests_logging(name: str) -> bool:
    return _suggests(_LOGS, name) and "prob" not in name


def suggests_meter(name: str) -> bool:
    return _suggests(_METERS, name)


def suggests_helper(name: str) -> bool:
    return _suggests(_BACKWARD_HELPERS, name)


@cache
def subject_of(name: str) -> str:
    """What is left of a name without words such as `optimizer`: `g` for `optimizerG`."""
    subject = "".join(word for word in words_of(name) if word not in _FILLER)
    return re.sub(r"^(net|optimizer|optim|opt)(?=.$)", "", subject)


def belong_together(optimizer: str, network: str) -> bool:
    """Whether the names pair up, as `gen_opt` and `generator` or `optimizerD` and `netD` do."""
    first, second = subject_of(optimizer), subject_of(network)
    return bool(first and second) and (first.startswith(second) or second.startswith(first))


def suggests_recurrence(name: str) -> bool:
    return _suggests(_RECURRENT, name)


def suggests_adjusting(name: str) -> bool:
    return _suggests(_ADJUSTS, name)


def suggests_housekeeping(method: str) -> bool:
    """Whether a model's method, such as `register_forward_hook`, is plainly no forward call."""
    if _suggests(_PREPARES, method) and not _suggests(_NETWORK, method):
        return True
    if names_a_data_source(method) or (_suggests(_METRICS, method) and not suggests_loss(method)):
        return True
    return method in _LOOK_UPS or method.startswith(
        ("register_", "add_", "remove_", "load_", "save_", "set_", "named_")
    )
