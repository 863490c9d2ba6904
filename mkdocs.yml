site_name: spicegym
site_dir: build/site
# So that the pages also open as files, without a server.
use_directory_urls: false
exclude_docs: |
  generate.py
  __pycache__/
theme:
  name: readthedocs
  highlightjs: false # It would come from another site.
extra_css: [style.css]
markdown_extensions:
  - toc:
      permalink: true
validation:
  absolute_links: warn
  anchors: warn
  unrecognized_links: warn
