"""Every example in the docs and examples/ runs."""

import re

import pytest

from support import ROOT, run_python

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def each_page_with(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@each_page_with("python")
def test_a_pages_examples_run_and_their_assertions_hold(page, fashion_folder):
    source = "\n".join(blocks(page, "python"))
    assert "assert " in source
    exec(source.replace("/usr/share/datasets/fashion-mnist", str(fashion_folder)), {})


@each_page_with("cpp")
def test_a_pages_cpp_is_an_excerpt_of_code_that_runs(page):
    sources = [ROOT / "tests" / "cpp" / "user_manual_test.cpp", *ROOT.glob("examples/**/*.cpp")]
    tested = "".join(word for source in sources for word in source.read_text().split())
    for block in blocks(page, "cpp"):
        assert "".join(block.split()) in tested, block


def test_links_lead_to_files_and_headings():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https:)([\w./-]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            assert not anchor or anchor in anchors(target), (page.name, path, anchor)


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\((.*?)\)", PAGES[0].read_text(), re.MULTILINE)
    assert sorted(ROOT / path for path in listed) == sorted(PAGES[1:])


def test_the_torch_example_learns(fashion_folder):
    assert float(run_python(ROOT / "examples" / "train_torch.py", fashion_folder).split()[-1]) >= 0.8
