"""Exact, fast PCA for data too large for memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0.dev0"

# Names resolve on first use, so that `streampca --help` and xarray's plugin scan stay quick.
_EXPORTS = {
    "Model": "pca.model",
    "Moments": "pca.moments",
    "PCA": "estimator",
    "StreamPCAError": "errors",
    "compress": "codec.compressing",
    "denoise": "pca.fitting",
    "fit": "pca.fitting",
    "load": "pca.loading",
    "moments": "pca.fitting",
    "open": "readers.opening",
    "plan": "pca.fitting",
    "plot": "report.plot",
    "regress": "regression",
    "run": "jobs.running",
    "write": "pca.writing",
}
__all__ = [name for name in _EXPORTS if name != "PCA"]  # PCA needs an optional extra.

if TYPE_CHECKING:
    from streampca.codec.compressing import compress as compress
    from streampca.errors import StreamPCAError as StreamPCAError
    from streampca.estimator import PCA as PCA
    from streampca.jobs.running import run as run
    from streampca.pca.fitting import denoise as denoise
    from streampca.pca.fitting import fit as fit
    from streampca.pca.fitting import moments as moments
    from streampca.pca.fitting import plan as plan
    from streampca.pca.loading import load as load
    from streampca.pca.model import Model as Model
    from streampca.pca.moments import Moments as Moments
    from streampca.pca.writing import write as write
    from streampca.readers.opening import open as open
    from streampca.regression import regress as regress
    from streampca.report import plot as plot


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'streampca' has no attribute {name!r}")
    module = import_module(f"streampca.{_EXPORTS[name]}")
    globals()[name] = value = module if name == "plot" else getattr(module, name)
    return value


def __dir__() -> list[str]:
    return [*_EXPORTS, "__version__"]
