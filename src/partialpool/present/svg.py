"""A figure as SVG, without changing Matplotlib's settings, which the whole process shares."""

import hashlib
import io
import threading
import warnings
from typing import Any

from matplotlib.backends.backend_mixed import MixedModeRenderer
from matplotlib.backends.backend_svg import FigureCanvasSVG, RendererSVG
from matplotlib.figure import Figure

_POINTS = 72  # in an inch
_RASTER_DPI = 130
_drawing = threading.Lock()  # the warning filters are shared too


class _Renderer(RendererSVG):
    """As with svg.fonttype="none" and a fixed svg.hashsalt: real text and steady ids."""

    def _draw_text_as_path(self, *arguments: Any, **options: Any) -> None:
        self._draw_text_as_text(*arguments, **options)

    def _make_id(self, kind: str, content: object) -> str:
        return kind + hashlib.sha256(str(content).encode()).hexdigest()[:10]


def new_figure(size: tuple[float, float]) -> Figure:
    figure = Figure(size, dpi=_POINTS, layout="constrained")
    FigureCanvasSVG(figure)
    return figure


def svg_text(figure: Figure) -> str:
    text = io.StringIO()
    width, height = figure.get_size_inches()
    vectors = _Renderer(
        width * _POINTS, height * _POINTS, text, image_dpi=_RASTER_DPI, metadata={"Date": None}
    )
    renderer: Any = MixedModeRenderer(figure, width, height, _RASTER_DPI, vectors)
    with _drawing, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser has its own fonts
        figure.draw(renderer)
    renderer.finalize()
    return text.getvalue()
