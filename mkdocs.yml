site_name: Foreplan
site_description: Turn a goal into a plan you can read, check it, and run it concurrently.
use_directory_urls: false  # so that the pages also open from disk
exclude_docs: /_tools/
extra_css: [site.css]
watch: [src, README.md, CHANGELOG.md, CONTRIBUTING.md]

theme:
  name: material
  font: false  # the pages request nothing from other hosts
  features: [content.code.copy, navigation.footer, navigation.indexes, navigation.tabs, toc.follow]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

# `make docs` fails on any warning.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

hooks: [docs/_tools/repository_links.py]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # as on GitHub

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [dataclasses, docs/_tools/public_members.py]
            docstring_options: {returns_multiple_items: false, returns_named_value: false}
            docstring_section_style: list
            heading_level: 3
            inherited_members: true
            line_length: 80
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_overloads: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            signature_crossrefs: true

nav:
  - Start:
      - index.md
      - tutorial.md
  - Guides:
      - guides/safe-tools.md
      - guides/choosing.md
      - guides/serving.md
      - guides/testing.md
      - guides/operating.md
      - guides/migrating.md
  - Concepts:
      - Plans and tools:
          [plans.md, tools.md, running.md, models.md, limits.md, library.md, conversations.md]
      - Safety and failures:
          [people.md, untrusted.md, secrets.md, recovery.md, durability.md, undo.md]
      - In production:
          [serving.md, waiting.md, temporal.md, viewer.md, integrating.md, evaluation.md]
      - Agent files and MCP: [agents.md, subagents.md, mcp.md]
  - Methods: [methods.md, search.md, answering.md, classical.md]
  - Reference:
      - reference/index.md
      - reference/cli.md
      - reference/agent.md
      - reference/runs.md
      - reference/tools.md
      - reference/plans.md
      - reference/models.md
      - reference/planners.md
      - reference/methods.md
      - reference/testing.md
      - reference/serving.md
      - reference/errors.md
      - api.md
      - files.md
  - Project:
      - benchmarks.md
      - performance.md
      - architecture.md
      - repository/CHANGELOG.md
      - repository/CONTRIBUTING.md
