"""The texts that earn a PyTorch class a training step. They only decide what is run."""

from __future__ import annotations

from autodiff_fix.frameworks.common.names import LOSS_ENDING
from autodiff_fix.index.vocabulary import Suspect

# The name of a function or method that gives what is trained on. Others only report a loss.
LOSS_FUNCTION = (
    r"(?!(?:\w*_)?(?:test|eval\w*|val|valid\w*|log|print|plot|record|report)_)"
    rf"\w*{LOSS_ENDING}"
)

# A method calls or takes an item of an attribute, or goes over one.
APPLIES_ITEMS = r"self\.\w+\[[^\n\]]*\]\(|= ?self\.\w+\[|\bin (?:\w+\()?self\.\w+"

_SAVES_RESULT = r"(?:relu|sigmoid|tanh|softmax|act|\.exp|\.sqrt|\.norm)"
_KEEPS_NO_RESULT = r"\w*(?:bn|norm|conv\d|linear|fc|proj|drop|emb)"
_IS = r" ?= ?"
_EMPTY = r"(?:\[\]|\{\}|list\(\)|dict\(\))"
_IN_PLACE = r"\.\w+[a-z]_\("
_IS_WRITTEN = rf"(?:(?:\[[^\n]*\] ?[-+*/]?| ?[-+*/])=(?!=)|{_IN_PLACE})"
_IN_FORWARD = r"def forward\((?:(?!\n\s*def )[\s\S])*?"
# Further down, an item of the attribute in the first group is called, or a loop goes over it.
_ITEMS_ARE_CALLED = (
    r"[\s\S]{0,8000}?(?:self\.\1\[[^\n\]]*\](?:\(|\.forward\()|\bin (?:\w+\()?self\.\1\b"
    r"|\s(?P<item>\w+) ?= ?self\.\1\[[^\n]*\n[\s\S]{0,300}?\b(?P=item)\()"
)
_ITS_RESULT_IS_WRITTEN = rf"[^\n]*\n(?:\s+if [^\n]*\n)?\s+(?P=result){_IS_WRITTEN}"
_WRITES = (
    # The result of an activation, or of a block that may end in one, is overwritten.
    rf"{_SAVES_RESULT}\w*\([^\n]*\n(?:[^\n]*\n){{0,2}}?[ \t]+\w+{_IS_WRITTEN}",
    rf"\s(\w+){_IS}[^\n]*{_SAVES_RESULT}\w*\([\s\S]{{0,400}}?\s\1{_IS_WRITTEN}",
    rf"{_SAVES_RESULT}\w*\([^\n]*\){_IN_PLACE}",
    rf"\s(?P<result>\w+){_IS}self\.(?!{_KEEPS_NO_RESULT}){_ITS_RESULT_IS_WRITTEN}",
    rf"self\.(\w+){_IS}(?:[A-Z]\w*|nn\.Sequential)\([\s\S]{{0,4000}}?"
    rf"\s(?P<result>\w+){_IS}self\.\1\({_ITS_RESULT_IS_WRITTEN}",
    rf"\s(\w+)\)? in [^\n]*self\.[^\n]*:\s+(?P<result>\w+){_IS}\1\({_ITS_RESULT_IS_WRITTEN}",
    r"Dropout\w*\([^\n]*inplace=True",
    r"\s(\w+), ?[^\n]*\.(?:split|chunk|unbind)\([\s\S]{0,500}?\s\1 ?[-+*/]=",
    # A tensor is written after it, or some of it, went into an operation.
    r"\s(\w+) ?(?:[*/]=[^\n]*\b|[-+]=[^\n]*\()\1\b",
    r"\((\w+)\[[\s\S]{0,600}?\s\1\[[^\n]*\] ?[-+*/]?=[^=]",
    rf"\s(\w+)\[[^\n=]*\](?: ?[-+*/]?=|{_IN_PLACE})[^\n]*\([^\n]*\b\1\[",
)
_APPLIES_A_PLAIN_LIST = (
    rf"self\.(\w+){_IS}(?:\(?\s*[\[{{]|\(?[a-z_]+\)?\n|self\.\w+\(){_ITEMS_ARE_CALLED}"
)
_OF_MODELS = (
    rf"{_IN_FORWARD}\sself\.\w+{_IN_PLACE}",
    # Layers go into a plain list or dict.
    rf"self\.\w+{_IS}(?:[\[{{]|(?:tuple|list)\(\[?)\s*(?:[^\n\]]*?\bnn\.[A-Z]|[A-Z]\w*\()",
    _APPLIES_A_PLAIN_LIST,
    rf"self\.(\w+){_IS}{_EMPTY}[\s\S]{{0,3000}}?self\.\1(?:\.append\(|\[.*\]{_IS})",
    # A recurrent state is kept on `self`, or something else that is computed once.
    rf"self\.(\w+)\)?{_IS}self\.\w+\([^\n]*self\.\1\b",
    rf"{_IN_FORWARD}if self\.(\w+) is None:\s+self\.\1{_IS}",
    rf"self\.(\w+){_IS}[\w.]*Parameter\((?:(?!\n\s*def )[\s\S])*?self\.\w+{_IS}[^\n]*self\.\1\b",
    # A weight is no parameter.
    r"Parameter\([^\n]*\)(?:\.\w*[a-z]\([^\n()]*\)| ?[*/] ?[\w.]+)\s*\n",
    rf"self\.\w+{_IS}(?![^\n]*Parameter)[^\n]*\([^\n]*requires_grad(?:=True|_\()",
    rf"{_IN_FORWARD}\b(?:Linear|Conv\dd|Embedding|LSTM|GRU|Parameter)\(",
    r"nn\.(?:Linear|Conv\dd|Embedding)\([^\n]*\)\(\w",
    rf"\s(\w+){_IS}[\w.]*nn\.(?:Linear|Conv\dd|Embedding)\((?:(?!\n\s*def )[\s\S])*?[\s(]\1\(",
    # A layer's output is copied.
    rf"{_IN_FORWARD}(?:\.numpy\(\)|[Tt]ensor\(\[[^\n]* for |[Tt]ensor\(\w*loss)",
    # A running statistic, or a buffer that is one.
    r"register_buffer\(.(\w+)[\s\S]*?\sself\.\1(?:\.\w+_\(| ?[+*]=| ?= ?[^\n]*self\.\1\b)",
    # Outside training, a buffer that is written in parts is a cache.
    r"register_buffer\(.(\w+)[\s\S]*?if self\.training:"
    r"[\s\S]{0,1500}?\sself\.\1\[[^\n=]*\] ?\+?=[^=]",
    rf"self\.(?:running|moving)_\w+(?:\.\w+_\(| ?[+*]=|{_IS}[^\n]*self\.)",
)
_OF_LOSSES = (
    # It is made anew, or a term of it is a number.
    r"(?:return |loss\w* ?= ?)[\w.(]*\b(?:[Tt]ensor|Variable)\(\[?[a-z_]",
    r"\b(?:[Tt]ensor|Variable)\(\[?(?:torch\.\w+\()?[a-z_]*loss",
    r"\+=? ?[^\n]*\.item\(\)",
    r"\s(\w+) ?=[^\n]*\.item\(\)\n[\s\S]{0,400}?\+=? ?(?:[\w.]+ ?\* ?)?\1\b",
    # The prediction, or a term, goes through a step that has no gradient.
    r"argmax\(|with torch\.no_grad\(\)|\.numpy\(\)|\+=? ?torch\.[Tt]ensor\([a-z]",
)
# These show in a class that inherits its `forward`, or has none.
_OF_SET_UP = (
    rf"\Aclass \w+\((?![\s\S]*def forward\()(?=[\s\S]*\bnn\.[A-Z])[\s\S]*?{_APPLIES_A_PLAIN_LIST}",
    r"Parameter\((?:[^\n]*\n){0,3}[^\n]*\)\.(?:to|cuda)\(",
    rf"self\.\w+{_IS}[\[{{]\s*[^\n\]]*?\bnn\.(?:Linear|Conv|Sequential|Parameter)",
)
_OF_SUBCLASSES = (
    # A loss goes into a history or a total.
    r"\sself\.[\w.\[\]\"']+(?:\.append\(| ?\+= ?)"
    r"(?![^\n]*(?:\.item\(|\.detach\(|\.data\b|float\(|\.numpy\())[^\n]*[Ll]oss",
    # The base class hands in the function that makes the pass.
    r"\n\s+\w*back(?:prop|ward)\w*\(",
)
HOOKS = tuple(Suspect(r"\w+", rf"\Aclass \w+\(\w[\s\S]*?{each}") for each in _OF_SUBCLASSES)
SUSPECTS = (
    *(Suspect("forward", each) for each in (*_WRITES, *_OF_MODELS)),
    *(Suspect("forward", rf"class \w*(?:Loss|Penalty)\b[\s\S]*?{each}") for each in _OF_LOSSES),
    *(Suspect(LOSS_FUNCTION, each) for each in (*_WRITES, *_OF_LOSSES)),
    *(Suspect("__init__", each) for each in _OF_SET_UP),
)
