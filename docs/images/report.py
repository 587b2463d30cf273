"""Picture the demo's report for the README: its summary, scores and discriminative regions.

python docs/images/report.py results/report.html
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image, ImageChops

EXCERPT = """<style>
#subjects, #audit-1, #methods, footer, section > h2, #results-1 > :nth-child(n+3),
#explanation-1 > :nth-child(n+3) { display: none; }
section + section { margin-top: 0; }
#summary { margin-top: 28px; }
</style>"""

with tempfile.TemporaryDirectory() as directory:
    page, shot = Path(directory, "page.html"), Path(directory, "page.png")
    page.write_bytes(Path(sys.argv[1]).read_bytes() + EXCERPT.encode())
    flags = ["headless", "disable-gpu", "no-first-run", "disable-background-networking"]
    flags += ["disable-component-update", "disable-sync", f"user-data-dir={directory}"]
    flags += ["hide-scrollbars", "window-size=1160,2000", "force-device-scale-factor=1.5"]
    flags += [f"screenshot={shot}"] + ["no-sandbox"] * (os.geteuid() == 0)
    subprocess.run(["chromium", *(f"--{flag}" for flag in flags), page.as_uri()], check=True)
    picture = Image.open(shot).convert("RGB")

paper = Image.new("RGB", picture.size, picture.getpixel((0, picture.height - 1)))
bottom = ImageChops.difference(picture, paper).getbbox()[3] + 48
picture.crop((0, 0, picture.width, bottom)).save(Path(__file__).with_suffix(".png"), optimize=True)
