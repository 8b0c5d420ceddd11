"""Wire the evaluator's parts into one machine."""

from __future__ import annotations

from torchmp_lint.analysis.core import attributes, calls, containers, expressions, statements
from torchmp_lint.analysis.core.machine import Machine
from torchmp_lint.analysis.core.registry import FINISHERS


class Interpreter(Machine):
    evaluate = expressions.evaluate
    run_block = statements.run_block
    assign = statements.assign
    call = calls.call
    call_method = calls.call_method
    attribute = attributes.attribute
    set_attribute = attributes.set_attribute
    item = containers.item
    iterate = containers.iterate

    def finish(self) -> None:
        if self.context.process.kind == "main":
            self.work.spent = min(self.work.spent, self.work.budget)
        # Boundaries go first, because they give datasets and modules their real use.
        while waiting := sorted(
            self.log.unfinished, key=lambda instance: instance.kind not in ("loader", "process")
        ):
            self.log.unfinished = []
            for instance in waiting:
                if instance.kind in FINISHERS and not instance.notes.used:
                    FINISHERS[instance.kind](self, instance)
