"""JupyterHub for a class: each learner has an account, their own notebooks and their own caches."""

c = get_config()  # noqa: F821

PREPARED = "/opt/kernellab/cache"

# Put a proxy with HTTPS in front of this address, or let learners reach it through SSH.
c.JupyterHub.bind_url = "http://127.0.0.1:8000"
c.Authenticator.allowed_groups = {"learners"}

# This runs as the learner. A cache holds machine code, so each gets a copy and none is shared.
START = f"""
export NUMBA_CACHE_DIR="$HOME/.kernellab/numba" TRITON_CACHE_DIR="$HOME/.kernellab/triton"
[ -d "$HOME/.kernellab" ] || cp -R {PREPARED} "$HOME/.kernellab"
python -m kernellab lab --copy-only "$HOME/kernellab-course" && exec jupyterhub-singleuser "$@"
"""
c.Spawner.cmd = ["sh", "-c", START, "sh"]
c.Spawner.notebook_dir = "~/kernellab-course"
c.Spawner.default_url = "/lab/tree/00-start.ipynb"
c.Spawner.http_timeout = 120

# Otherwise every learner's torch starts a thread for each core, and all timings collapse.
c.Spawner.environment = {"OMP_NUM_THREADS": "2"}
