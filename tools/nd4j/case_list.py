"""Short ways to write the cases of ops that move elements."""

import samediff
from nd4j.case import Case, native


class CaseList(list):
    def case(self, *arguments, **settings):
        self.append(Case(*arguments, **settings))

    def alike(self, method, ours, label, inputs, *arguments, in_java=True, **settings):
        """A method that takes the same arguments on both sides."""
        self.case(
            f"samediff.{method}",
            label,
            inputs,
            (lambda sd, *x: getattr(sd, method)(*x, *arguments)) if in_java else None,
            lambda sd, *x: getattr(samediff, ours)(*x, *arguments),
            **settings,
        )

    def imported(self, name, label, inputs, **given):
        """An op by its name in a file, with the arguments of `native`."""
        arguments = {k: given.pop(k) for k in ("ints", "floats", "bools", "dtypes") if k in given}
        self.case(
            f"op.{name}", label, inputs, lambda sd, *x: native(sd, name, x, **arguments), **given
        )
