site_name: stockloom
site_description: Generative models for stock data, with controls that say whether they help
site_dir: build/site
strict: true
use_directory_urls: false  # so that the site can be read from disk, with no server

nav:
  - index.md
  - Start here:
      - Tutorial: tutorial.md
      - Coming from other tools: coming-from.md
      - Glossary: glossary.md
  - Data:
      - Your data: your-data.md
      - Jumps: jumps.md
      - Formulas: formulas.md
  - Ranking and trading:
      - Forecasting: forecasting.md
      - Editing: editing.md
      - Portfolios: portfolios.md
  - Paths and risk:
      - Generation: generation.md
      - A portfolio's risk: risk.md
  - Running it:
      - Training at scale: training.md
      - The Hub: hub.md
  - Evidence:
      - Results: results.md
      - The editor study: editor-study.md
      - Performance: performance.md
      - Limits: limits.md
  - Reference:
      - Python API: api.md
      - Commands: commands.md
      - Architecture: architecture.md
not_in_nav: /repository/

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from the web; Pygments colours the code instead
  custom_dir: scripts/site/theme
extra_css: [manual.css]

markdown_extensions:
  - pymdownx.highlight: {noclasses: true, pygments_style: friendly}
  - pymdownx.superfences
  - toc: {permalink: "#"}

hooks: [scripts/site/hooks.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            allow_inspection: false  # read the source and never import it, since torch takes seconds
            docstring_style: google
            docstring_section_style: list
            docstring_options: {returns_multiple_items: false, returns_named_value: false}
            filters: ["!^_", "^__call__$"]
            heading_level: 3
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
