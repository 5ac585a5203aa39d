"""What it takes to convert each kind of file, at a usual size and at ten times that.

    python -m bench.files [FILE ...]

Each is converted in a new process, as the gateway does it. Its peak memory is known on Linux only.
With files named, it measures those instead.
"""

import io
import subprocess
import sys
from pathlib import Path

from PIL import Image

from bench.harness import luck, words
from tests.tools.samples import open_document, pdf, slides, word, workbook

MEASURE = """
import json, re, sys, time
from agent_core.features.tools import child, media, web_text
data = sys.stdin.buffer.read()
json.dumps(web_text.markdown(data, "", "http://a/") if data[:3] == b"<p>" else media.convert(data))
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
print(f"{time.process_time():.2f} s, {int(peak) // 1024} MB")
"""


def _each(number, template, length=50):
    return "".join(template.format(words(length)) for _ in range(number))


def _rows(number):
    return [[words(2), "Müller", *(luck.random() for _ in range(8))] for _ in range(number)]


def _picture(width, height, form):
    grain = Image.effect_noise((width // 8, height // 8), 60).convert("RGB")
    grain.resize((width, height)).save(saved := io.BytesIO(), form)
    return saved.getvalue()


#: Each makes a file of n times the usual size. A page is ten paragraphs of 50 words.
KINDS = {
    "Word, 20 pages": lambda n: word("", _each(200 * n, "<w:p><w:r><w:t>{}</w:t></w:r></w:p>")),
    "OpenDocument text, 20 pages": lambda n: open_document(
        "text", _each(200 * n, "<text:p>{}</text:p>")
    ),
    "Excel, 2,000 rows of 10 cells": lambda n: workbook(A=_rows(2000 * n)),
    "PowerPoint, 30 slides": lambda n: slides(*[(words(40), words(60)) for _ in range(30 * n)]),
    "PDF, 20 pages of one line": lambda n: pdf(20 * n),
    "CSV in Windows-1252, 2,000 rows": lambda n: "\r\n".join(
        ";".join(map(str, row)) for row in _rows(2000 * n)
    ).encode("cp1252"),
    "JPEG, 12 megapixels": lambda n: _picture(int(3990 * n**0.5), int(3000 * n**0.5), "JPEG"),
    "Screenshot, 1,170 by 2,532": lambda n: _picture(1170, 2532 * n, "PNG"),
    "Web page, 200 kB": lambda n: _each(2000 * n, '<p><a href="b">c</a> {}</p>', 12).encode(),
}


def measured(data):
    done = subprocess.run([sys.executable, "-c", MEASURE], input=data, capture_output=True)
    return (done.stdout or done.stderr).decode().splitlines()[-1]


if __name__ == "__main__":
    for name in sys.argv[1:]:
        print(f"| {name} | {measured(Path(name).read_bytes())} |")
    for label, make in () if sys.argv[1:] else KINDS.items():
        print(f"| {label} | {measured(make(1))} | {measured(make(10))} |", flush=True)
