"""The process that `Workspace.detach` starts."""

from monte_core.remote.background import serve
from monte_core.workspace import Workspace

if __name__ == "__main__":
    serve(lambda console, request: Workspace(console=console).launch(request))
