"""`export`: writes a folder that transformers loads."""

from structxl_jax.interop import export as folders
from structxl_jax.interop.load import load_model
from structxl_jax.interop.staging import require_empty
from structxl_jax.jobs.arguments import Name, Result, as_name
from structxl_jax.jobs.messages import messages
from structxl_jax.training.devices import hosts


@messages()
def export(model: Name, out: Name) -> Result:
    """Writes a run, a model's folder or a hub id to the new folder `out`, which transformers loads."""
    model, out = as_name("model", model), as_name("out", out)
    hosts.start_jax()
    hosts.on_first_host(lambda: str(require_empty(out)))  # before a download
    loaded = load_model(model)
    return hosts.on_first_host(lambda: folders.export(loaded, out))
