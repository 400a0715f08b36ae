"""The base of every report: one self-contained HTML file."""

import base64
import io
from abc import ABC, abstractmethod
from functools import cached_property
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from leakbound._core.errors import BadArgument
from leakbound._core.fields import Keys
from leakbound._core.files import FilePath, as_path, first_bytes, write_text
from leakbound._numerics.bounds import percent_up, text_down, text_up

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_OTHER_FORMATS = (".md", ".pdf", ".docx", ".png", ".svg")


class Report(ABC):
    """One self-contained HTML page, as `report` returns it. A notebook shows it as the page.

    That of a guarantee prints as a privacy statement in plain text, such as a model card needs.

    Attributes:
        html: The page's text.
    """

    _kind: ClassVar[str]
    _template: ClassVar[str]
    _title: str | None = None

    @abstractmethod
    def _keys(self) -> Keys:
        """What the template fills in."""

    @abstractmethod
    def figures(self) -> dict[str, "Figure"]:
        """Draw the page's plots as new Matplotlib figures.

        Returns:
            The figures by name. For a release: "tradeoff", "tradeoff_log", "epsilon_delta" (the
            privacy profile), "parts", for a training run "steps", with a posterior draw "renyi",
            and for a synthetic copy "NAME columns" and "NAME marginals". For a channel: "matrix"
            and "orders".
        """

    def save(self, path: FilePath) -> None:
        """Write the page. It needs no other file and no network.

        Args:
            path: The file to write. An existing file is replaced only if it is empty or a page,
                or if its name ends in .html or .htm.

        Raises:
            LeakboundError: If the name is of another format, such as .pdf, or the file may not be
                replaced, or cannot be written.
        """
        file = as_path(path)
        if file.suffix.lower() in _OTHER_FORMATS:
            raise BadArgument(
                f"{file} names another format than HTML; choose a name that ends in .html, or use "
                "str(report) for text and report.figures() for images"
            )
        self._require_replaceable(file)
        write_text(file, self.html)

    def _require_replaceable(self, file: Path) -> None:
        # A report need not know the table, plan or channel that it came from.
        start = first_bytes(file, 9).lower()
        if start not in (b"", b"<!doctype") and file.suffix.lower() not in (".html", ".htm"):
            raise BadArgument(f"{file} exists and is not a page; choose a name that ends in .html")

    @cached_property
    def html(self) -> str:
        """The page's text."""
        import jinja2

        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("leakbound._report", "."),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters.update(up=text_up, down=text_down, percent=percent_up)
        environment.filters.update(synthetic_section=_synthetic_section)
        keys = self._keys() | ({} if self._title is None else {"name": self._title})
        return environment.get_template(self._template).render(kind=self._kind, **keys)

    def _repr_html_(self) -> str:
        # A frame keeps the page's style out of the notebook's.
        frame = f'title="{self._kind}" sandbox style="width: 100%; height: 40rem; border: 0"'
        return f'<iframe {frame} srcdoc="{escape(self.html)}"></iframe>'


def titled(page: Report, title: str | None) -> Report:
    page._title = title
    return page


def _synthetic_section(model: Any) -> Keys:
    from leakbound._report.synthetic import section_keys

    return section_keys(model)


def data_url(figure: "Figure") -> str:
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
