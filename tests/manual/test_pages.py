"""The manual's links lead somewhere, its tables are the program's, and it stays short."""

import re
import subprocess

from harness import PROGRAM, ROOT
from pages import BLOCK, PAGES

MOST_WORDS_FOR_USERS = 14000


def prose(page):
    return BLOCK.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each one inside the project."""
    for target in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{page.name}: {file.name}#{anchor}"
        for page in PAGES
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_every_page_is_linked_from_the_readme_or_from_the_map_of_the_internals():
    maps = [ROOT / "README.md", ROOT / "docs/internals/README.md"]
    assert set(PAGES) - {*maps, *(file for page in maps for file, _ in links(page))} == set()


def test_every_page_that_the_code_names_exists():
    named = subprocess.check_output(["git", "grep", "-ohIE", r"docs/[a-z/-]+\.md"], cwd=ROOT, text=True).split()
    assert {name for name in named if not (ROOT / name).exists()} == set()


def test_every_make_target_that_a_page_names_exists():
    makefiles = "".join(path.read_text() for path in [ROOT / "Makefile", *ROOT.glob("mk/*.mk")])
    targets = set(" ".join(re.findall(r"^([\w -]+):(?!=)", makefiles, re.MULTILINE)).split())
    named = {name for page in PAGES for name in re.findall(r"(?:`|^)make ([a-z-]+)(?![\w/-])", page.read_text(), re.M)}
    assert {name for name in named if not name.startswith("-")} - targets == set()


def test_the_reference_has_the_tables_of_this_program():
    done = subprocess.run([ROOT / "scripts/reference", PROGRAM, "--check"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_what_a_user_reads_is_short():
    words = sum(len(page.read_text().split()) for page in PAGES if page.parent.name != "internals")
    assert words < MOST_WORDS_FOR_USERS
