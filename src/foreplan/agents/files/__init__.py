"""Agents and skills that are defined in Markdown files.

`definition` and `policy` hold the data model, which every agent uses. The other modules are
imported only when an agent is given a file: `parser` and `skills` read one, with `dialects` and
`restrictions`, and `loader` resolves its names. `bundled_files` and `turn_rules` serve a run.
"""
