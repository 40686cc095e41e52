site_name: SALIENT
site_dir: build/site
strict: true
use_directory_urls: false
exclude_docs: "*.py"
hooks: [docs/hooks.py]
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy, search.highlight]
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            merge_init_into_class: true
            docstring_section_style: list
            docstring_options: {warnings: false, ignore_init_summary: true}
            filters: ["!^_"]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /source/
nav:
  - index.md
  - Tutorials:
      - Speed up a PyG script: speed-up.md
      - From a database to predictions: relational.md
      - From ratings to recommendations: tutorial.md
  - How-to guides:
      - Run a script unedited: run.md
      - Accelerate your model: accelerate.md
      - Swap a loader: pyg.md
      - Use what the loaders add: loaders.md
      - Convert your tables: tables.md
      - Convert OGB and IGB: datasets.md
      - Train: training.md
      - Predict links: links.md
      - Apply a model: inference.md
      - Feed a GPU: device.md
      - Move fewer bytes: fewer-bytes.md
      - Use many devices: multi-gpu.md
      - Divide the features: parts.md
      - Profile and tune: profiling.md
  - Reference:
      - Python and commands: reference.md
      - Config: config.md
      - Glossary: glossary.md
      - Limits: limits.md
      - Store format: store-format.md
      - Upgrading: CHANGELOG.md
  - Explanation:
      - Performance: performance.md
      - Architecture: architecture.md
      - Contributing: contributing.md
