import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SNIPPET = re.compile(r"```python\n(.*?)```", re.DOTALL)
PAGES = [ROOT / "README.md", ROOT / "examples" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_snippets_run_and_links_resolve(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text()
    exec("\n".join(SNIPPET.findall(text)), {})
    for link in re.findall(r"\]\(([\w/.-]+\.(?:md|png|py))\)", text):
        assert (page.parent / link).is_file()


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_examples_draw_their_picture(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(script)
    assert (tmp_path / f"{script.stem}.png").is_file()
    assert script.with_suffix(".png").is_file()


def test_the_api_reference_is_current():
    page = runpy.run_path(ROOT / "docs" / "make_api.py")["page"]()
    assert page == (ROOT / "docs" / "api.md").read_text(encoding="utf-8"), "run docs/make_api.py"
