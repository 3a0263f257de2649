"""Declaring operations, and running commands in batches.

Operations and jobs import these names from here. Rules must not reach `Services`, so they name the module instead.
"""

from tillbook.db.table import Needs
from tillbook.engine.command import Calls, Command, CommandById
from tillbook.engine.loaded import BatchContext, LoadedAccount
from tillbook.engine.operation import (
    ANYONE,
    GATEWAYS,
    NO_ARGUMENT,
    READERS,
    TOKENS,
    NotContent,
    Operation,
    QueueLimit,
    Result,
    SetByLedger,
    Spec,
)
from tillbook.engine.queries import PAGE, Queries
from tillbook.engine.queue import Engine
from tillbook.engine.reads import Page, Paged, Read, Task
from tillbook.engine.services import Services

__all__ = [
    "ANYONE",
    "GATEWAYS",
    "NO_ARGUMENT",
    "PAGE",
    "READERS",
    "TOKENS",
    "BatchContext",
    "Calls",
    "Command",
    "CommandById",
    "Engine",
    "LoadedAccount",
    "Needs",
    "NotContent",
    "Operation",
    "Page",
    "Paged",
    "Queries",
    "QueueLimit",
    "Read",
    "Result",
    "Services",
    "SetByLedger",
    "Spec",
    "Task",
]
