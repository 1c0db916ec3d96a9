"""Any program as an objective."""


class CommandObjective:
    pass
