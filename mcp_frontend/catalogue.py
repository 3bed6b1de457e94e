from datasphere_api.tools import TOOLS

__all__ = ["TOOLS"]
