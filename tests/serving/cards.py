"""Runs an export's ONNX files as its card tells users to."""

import contextlib
import re


def onnx_outputs(folder, texts, file="model.onnx", pads_left=False):
    """The card's program on these texts. Returns the file's outputs, and the program's result."""
    card = (folder / "README.md").read_text(encoding="utf-8").partition("## ONNX")[2]
    program = re.search(r"(?s)```python\n(.*?)print\(result\)", card)[1]
    program = re.sub(r"(?m)^texts = .*\n", "", re.sub(r"model(_int8)?\.onnx", file, program))
    if pads_left:
        program = program.replace("enable_padding(", 'enable_padding(direction="left", ')
    names = {"texts": texts}
    with contextlib.chdir(folder.parent):
        exec(program, names)
    return names["outputs"], names["result"]
