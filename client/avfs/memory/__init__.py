"""An agent's memory: Markdown facts in its workspace, each with its origin. See docs/memory.md."""

from avfs.memory._compaction import Proposal, Rewrite, Rewriter
from avfs.memory._facts import Fact, FactChange
from avfs.memory._memory import Forgotten, Memory

__all__ = ["Fact", "FactChange", "Forgotten", "Memory", "Proposal", "Rewrite", "Rewriter"]
