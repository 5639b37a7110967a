site_name: aeshield
site_dir: build/manual
use_directory_urls: false # so that the manual opens from a folder, with no server
theme: {name: readthedocs, highlightjs: false, navigation_depth: 2}
extra_css: [manual.css]
validation: {anchors: warn, omitted_files: warn, unrecognized_links: warn}
exclude_docs: "*.py"
not_in_nav: figures/*.md

markdown_extensions:
  - tables
  - toc: {permalink: true}
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/dataclass_signatures.py]
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            merge_init_into_class: true
            separate_signature: true
            members: false
            docstring_section_style: list

nav:
  - index.md
  - Tutorials: [tutorials/first.md, tutorials/circuit.md, tutorials/study.md]
  - Concepts: [threats.md, certificates.md, robust.md, glossary.md]
  - In Python: [inputs.md, data.md, attacks.md, circuits.md, importing.md, python.md, api.md]
  - Studies: [install.md, pipeline.md, parameters.md, own.md, parallel.md, shell.md]
  - Background: [reproduction.md, performance.md, simulator.md, architecture.md]
