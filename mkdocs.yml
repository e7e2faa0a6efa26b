# For Zensical. `make docs` first makes build/documented, which the API reference is read from.
site_name: pyverbs-ng
site_description: RDMA for Python
site_dir: build/site
use_directory_urls: false

theme:
  font: false # a page asks nothing of any other host
  features: [content.code.copy, navigation.sections, navigation.tabs, search.highlight, toc.follow]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

nav:
  - Home: index.md
  - Guide:
      - Start:
          - guide/install.md
          - guide/first-transfer.md
          - guide/concepts.md
          - guide/troubleshooting.md
      - Move data:
          - guide/connections.md
          - guide/transfer.md
          - guide/ray.md
          - guide/dask.md
          - guide/direct-path.md
          - guide/cython.md
      - Port a program:
          - guide/verbs.md
          - guide/rdmav.md
          - guide/rdma-cm.md
          - guide/dat.md
          - guide/dat-extensions.md
      - Adapters and fabrics:
          - guide/providers.md
          - guide/efa.md
          - guide/mlx5.md
          - guide/extensions.md
          - guide/fabric-check.md
          - guide/mad.md
      - Without hardware:
          - guide/software-device.md
          - guide/pytest-plugin.md
  - Reference:
      - reference/command-line.md
      - reference/environment.md
      - reference/formats.md
      - reference/wire-format.md
      - reference/limits.md
      - reference/platforms.md
      - reference/performance.md
      - reference/glossary.md
  - API:
      - reference/api/index.md
      - reference/api/transfer.md
      - reference/api/connections.md
      - reference/api/devices.md
      - reference/api/memory.md
      - reference/api/queues.md
      - reference/api/requests.md
      - reference/api/errors.md
      - reference/api/flow.md
      - reference/api/providers.md
      - reference/api/cm.md
      - reference/api/rdmav.md
      - reference/api/mad.md
      - reference/api/dat.md
      - reference/api/pytest.md
  - Internals:
      - internals/architecture.md
      - internals/connections.md
      - internals/transfer.md
      - internals/software-device.md
      - internals/testing.md
      - internals/emulators.md

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [build/documented]
          options:
            allow_inspection: false
            docstring_options: { warn_unknown_params: false }
            extensions: [tools/api_reference.py]
            filters: ["!^_", "!^logger$", "!^set_log_level$"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true
