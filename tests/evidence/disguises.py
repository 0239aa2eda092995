"""Ways to write a program differently without changing what it does.

Each takes a tree and a random generator, may change the tree, and gives the files of the result.
"""

import ast
import builtins
import copy
import random
import symtable

Files = dict[str, str]
DEFINITIONS = (ast.FunctionDef, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)
NAMED_BY_FRAMEWORKS = {"self", "cls", "training", "mask"}
# Where it sees no real data, a discriminator differs from a second head by its name alone.
MEANINGFUL = {"discriminator"}


def every(tree: ast.AST, kinds) -> list:
    return [node for node in ast.walk(tree) if isinstance(node, kinds)]


def bound_by(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def variables(tree: ast.AST) -> set[str]:
    stored = {node.id for node in every(tree, ast.Name) if isinstance(node.ctx, ast.Store)}
    return stored | {node.arg for node in every(tree, ast.arg)}


def substitute(tree: ast.Module, names: dict[str, str]) -> None:
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id)
        elif isinstance(node, ast.arg):
            node.arg = names.get(node.arg, node.arg)
        elif isinstance(node, ast.Global | ast.Nonlocal):
            node.names = [names.get(name, name) for name in node.names]


def meaningless(names: set[str], rng: random.Random) -> dict[str, str]:
    numbers = rng.sample(range(1000), len(names))
    return {name: f"q{number}" for name, number in zip(sorted(names), numbers, strict=True)}


def reformat(tree: ast.Module, rng: random.Random) -> Files:
    return {"main.py": ast.unparse(tree) + "\n"}


def rename(tree: ast.Module, rng: random.Random) -> Files:
    kept = NAMED_BY_FRAMEWORKS | MEANINGFUL | set(dir(builtins))
    kept |= {bound_by(alias) for alias in every(tree, ast.alias)}
    kept |= {node.name for node in every(tree, (*DEFINITIONS, ast.ExceptHandler))}
    keywords = {node.arg for node in every(tree, ast.keyword)}
    keywords |= {node.value for node in every(tree, ast.Constant)}
    kept |= keywords & {node.arg for node in every(tree, ast.arg)}
    for definition in every(tree, ast.ClassDef):
        fields = (line for line in definition.body if not isinstance(line, DEFINITIONS))
        kept = kept.union(*map(variables, fields))
    substitute(tree, meaningless(variables(tree) - kept, rng))
    return reformat(tree, rng)


def realias(tree: ast.Module, rng: random.Random) -> Files:
    aliases = [alias for alias in every(tree, ast.alias) if alias.name not in ("*", "annotations")]
    kept = {bound_by(alias) for alias in aliases if "." in alias.name and not alias.asname}
    names = meaningless({bound_by(alias) for alias in aliases} - kept - variables(tree), rng)
    for alias in aliases:
        alias.asname = names.get(bound_by(alias), alias.asname)
    substitute(tree, names)
    return reformat(tree, rng)


def wrap(tree: ast.Module, frame: str) -> Files:
    imports = [line for line in tree.body if isinstance(line, IMPORTS)]
    wrapper = ast.parse(frame)
    function = every(wrapper, ast.FunctionDef)[0]
    function.body = [line for line in tree.body if line not in imports]
    # What an inner function declares global has to stay so for the code around it.
    if shared := sorted({name for node in every(tree, ast.Global) for name in node.names}):
        function.body.insert(0, ast.Global(shared))
    return {"main.py": ast.unparse(ast.Module([*imports, *wrapper.body], [])) + "\n"}


def wrap_in_function(tree: ast.Module, rng: random.Random) -> Files:
    return wrap(tree, "def launch(): ...\nif __name__ == '__main__': launch()")


def wrap_in_class(tree: ast.Module, rng: random.Random) -> Files:
    return wrap(tree, "class Job:\n def launch(self): ...\nJob().launch()")


def move_helper(tree: ast.Module, rng: random.Random) -> Files:
    """Move one definition that needs nothing of its module but the imports."""
    imports = [line for line in tree.body if isinstance(line, IMPORTS)]
    definitions = [line for line in tree.body if isinstance(line, DEFINITIONS)]
    known = {bound_by(alias) for line in imports for alias in line.names} | set(dir(builtins))

    def stands_alone(definition) -> bool:
        names = set(free_names(definition)) - {definition.name}
        unique = [other.name for other in definitions].count(definition.name) == 1
        return unique and names <= known and not every(definition, ast.Global)

    movable = list(filter(stands_alone, definitions))
    if not movable:
        return reformat(tree, rng)
    moved = rng.choice(movable)
    helpers = ast.Module([*copy.deepcopy(imports), moved], [])
    tree.body[tree.body.index(moved)] = ast.ImportFrom("moved", [ast.alias(moved.name)], 0)
    return reformat(tree, rng) | {"moved.py": ast.unparse(helpers) + "\n"}


def free_names(definition: ast.stmt):
    tables = [symtable.symtable(ast.unparse(definition), "helper", "exec")]
    for table in tables:
        tables += table.get_children()
        yield from (symbol.get_name() for symbol in table.get_symbols() if symbol.is_global())
