# Build with `make docs`, which first gathers the pages in build/pages.
site_name: leakbound
site_description: "A differential privacy library: certified accounting, noise calibration and private statistics"
docs_dir: build/pages
site_dir: build/site
use_directory_urls: false
exclude_docs: |
  requirements.txt
  __pycache__/

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, toc.follow]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: google
            docstring_section_style: list
            extensions: [.ci/griffe_extension.py]
            filters: ["!^_"]
            inherited_members: true
            members_order: alphabetical
            merge_init_into_class: true
            separate_signature: true
            show_source: false
            show_root_toc_entry: false

nav:
  - Overview: README.md
  - Guides:
      - Guarantees: docs/guarantees.md
      - Accounting: docs/accounting.md
      - Accounting plans: docs/plans.md
      - Training: docs/training.md
      - Correlated noise: docs/correlated.md
      - Opacus and dp-accounting: docs/migration.md
      - SQL: docs/sql.md
      - Consistent tables: docs/consistent.md
      - Statistics: docs/release.md
      - Local DP: docs/local.md
      - Synthetic data: docs/synthetic.md
      - Tables: docs/tables.md
      - Spark and PostgreSQL: docs/engines.md
      - Regression tables: docs/regression.md
      - Posterior sampling: docs/posterior.md
      - Models of your own: docs/own-models.md
      - How posterior draws are made: docs/posterior-method.md
      - Information flow: docs/flow.md
      - The ledger: docs/ledger.md
      - Commands and compatibility: docs/reference.md
      - Glossary: docs/glossary.md
      - Examples: examples/README.md
  - The papers:
      - Gaussian DP: docs/papers/gaussian-dp.md
      - Sensitivity: docs/papers/sensitivity.md
      - Posterior sampling: docs/papers/posterior-sampling.md
      - Generalized leakage: docs/papers/leakage.md
  - API reference:
      - leakbound: docs/api/leakbound.md
      - release: docs/api/release.md
      - correlated: docs/api/correlated.md
      - posterior: docs/api/posterior.md
      - flow: docs/api/flow.md
      - tradeoff: docs/api/tradeoff.md
      - approx: docs/api/approx.md
      - integrations: docs/api/integrations.md
  - Methods:
      - Accounting: docs/method.md
      - Statistics: docs/release-method.md
      - Information flow: docs/flow-method.md
      - Benchmarks: docs/benchmarks.md
  - Project:
      - Changelog: CHANGELOG.md
      - Architecture: docs/architecture.md
      - Contributing: CONTRIBUTING.md
