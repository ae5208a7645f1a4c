"""The manual says what the product does."""

import re
import runpy
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_the_page_of_facts_is_current():
    assert (ROOT / "docs" / "facts.md").read_text() == runpy.run_path(str(ROOT / "scripts" / "facts_page.py"))["page"]()


def test_links_lead_to_pages():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for link in re.findall(r"\]\(([\w./-]+\.md)", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"
