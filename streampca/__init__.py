"""Exact, fast PCA for data too large for memory."""

from importlib import import_module
from typing import TYPE_CHECKING

from streampca.version import __version__ as __version__

# Names resolve on first use, so that `streampca --help` and xarray's plugin scan stay quick.
_EXPORTS = {
    "Codec": "codec.zarr_codec",
    "Model": "models.pca",
    "Moments": "models.moments",
    "NoiseModel": "noise.model",
    "PCA": "estimator",
    "StreamPCAError": "errors",
    "cca": "models.coupling",
    "compress": "codec.compress",
    "denoise": "models.fit",
    "fill": "models.fit",
    "fit": "models.fit",
    "load": "models.load",
    "mca": "models.coupling",
    "moments": "models.fit",
    "open": "io.open",
    "plan": "models.fit",
    "plot": "report.plot",
    "regress": "models.regress",
    "run": "jobs.run",
    "write": "io.write",
}
__all__ = [name for name in _EXPORTS if name != "PCA"]  # PCA needs an optional extra.

if TYPE_CHECKING:
    from streampca.codec.compress import compress as compress
    from streampca.codec.zarr_codec import Codec as Codec
    from streampca.errors import StreamPCAError as StreamPCAError
    from streampca.estimator import PCA as PCA
    from streampca.io.open import open as open
    from streampca.io.write import write as write
    from streampca.jobs.run import run as run
    from streampca.models.coupling import cca as cca
    from streampca.models.coupling import mca as mca
    from streampca.models.fit import denoise as denoise
    from streampca.models.fit import fill as fill
    from streampca.models.fit import fit as fit
    from streampca.models.fit import moments as moments
    from streampca.models.fit import plan as plan
    from streampca.models.load import load as load
    from streampca.models.moments import Moments as Moments
    from streampca.models.pca import Model as Model
    from streampca.models.regress import regress as regress
    from streampca.noise.model import NoiseModel as NoiseModel
    from streampca.report import plot as plot


def _export(name: str) -> object:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'streampca' has no attribute {name!r}")
    module = import_module(f"streampca.{_EXPORTS[name]}")
    globals()[name] = value = module if name == "plot" else getattr(module, name)
    return value


if not TYPE_CHECKING:  # A type checker would take it to allow any name.
    __getattr__ = _export


def __dir__() -> list[str]:
    return [*_EXPORTS, "__version__"]
