"""Tools: the seam through which a plan acts on the world."""

from foreplan.tools.documents import document_tools
from foreplan.tools.functions import FunctionTool, as_tools, tool
from foreplan.tools.loading import load_tools
from foreplan.tools.protocol import ArgumentError, Tool

__all__ = [
    "ArgumentError",
    "FunctionTool",
    "Tool",
    "as_tools",
    "document_tools",
    "load_tools",
    "tool",
]
