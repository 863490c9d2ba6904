site_name: spicegym
site_dir: build/site
# So that the pages also open as files, without a server.
use_directory_urls: false
exclude_docs: |
  generate.py
  __pycache__/
theme:
  name: material
  font: false
  features: [navigation.indexes, content.code.copy]
markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
validation:
  absolute_links: warn
  anchors: warn
  unrecognized_links: warn
