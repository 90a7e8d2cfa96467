"""Carries out orders. Like routing it has no socket: reports, orders and a time go in, and downlinks and progress out.

`controller.py` joins the parts. A job (`job.py`) holds one order's progress, and says what each device needs next.
`reviewer.py` chooses among a device's jobs, `pacing.py` and `budget.py` say whether that may be sent now, and
`sender.py` sends it after an uplink.
"""
