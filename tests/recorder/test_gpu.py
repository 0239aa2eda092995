"""The recorder's PyTorch programs on CUDA, where a backward pass runs in a thread of its own."""

import re

import pytest

from recorder import correct_programs as correct
from recorder import test_faults
from recorder.recording import observed, record
from recorder.test_correct import numbers

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("cuda")]

# Each keeps its line, so that the marks stay where they are.
MOVES = {
    "torch.manual_seed(0)": "torch.manual_seed(0); torch.set_default_device('cuda')",
    ".numpy()": ".cpu().numpy()",
    "torch.from_numpy(": "torch.as_tensor(",
    "return torch.as_tensor(x.detach().cpu().numpy().round(1))": (
        "return torch.as_tensor(x.detach().cpu().numpy().round(1), device=x.device)"
    ),
    "np.mean([head(data[0]).sum()])": "np.mean([head(data[0]).sum().cpu()])",
    '"cpu"': '"cuda"',
    ", cpu=True": "",
}


def save_for_cuda(folder, text):
    for old, new in MOVES.items():
        text = text.replace(old, new)
    (folder / "main.py").write_text(text)


@pytest.mark.parametrize("name", test_faults.TORCH)
def test_fault_is_named(tmp_path, name):
    text, words = test_faults.TORCH[name]
    save_for_cuda(tmp_path, correct.TORCH_START + text)
    recording, _ = record(tmp_path, "torch", device="gpu")
    found = [each.finding for each in observed(tmp_path, recording)]
    assert (len(found), recording.bug) == (1, ""), recording.last_words
    finding, marks = found[0], test_faults.marks_in(correct.TORCH_START + text)
    assert marks[finding.at.line] == finding.rule
    assert marks.keys() <= {place.line for place in finding.places}
    assert re.search(words, f"{finding.message} {finding.why}")


@pytest.mark.parametrize("name", correct.TORCH)
def test_correct_program_is_left_as_it_is(tmp_path, name):
    ending = correct.TORCH_END + "assert head.weight.is_cuda\n"
    save_for_cuda(tmp_path, correct.TORCH_START + correct.TORCH[name] + ending)
    recording, printed = record(tmp_path, "torch", device="gpu")
    assert (recording.failure, recording.bug) == ("", ""), recording.last_words
    assert recording.steps > 1
    assert [each.finding.message for each in observed(tmp_path, recording)] == []
    assert numbers(printed) == numbers(record(tmp_path, "torch", is_plain=True, device="gpu")[1])
