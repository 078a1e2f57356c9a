# The manual as a site. `mkdocs serve` shows it, and `mkdocs build` writes it. Both need the extra [docs].
site_name: launch
site_description: Distributed reinforcement learning in one command
site_dir: build/site
hooks: [scripts/site_pages.py]
watch: [README.md, CHANGELOG.md, examples]

# Any of these warnings fails the build.
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /examples/

theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 3
extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc:
      permalink: true
      # The same anchors as on GitHub, where the pages are read too.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

nav:
  - Overview: index.md
  - Start:
      - tutorial.md
      - switching.md
  - Use:
      - running.md
      - environments.md
      - results.md
      - sweeps.md
      - clusters.md
      - security.md
      - troubleshooting.md
  - Algorithms:
      - algorithms.md
      - on-policy.md
      - off-policy.md
      - vpn.md
  - Reference:
      - flags.md
      - python.md
      - files.md
      - CHANGELOG.md
  - Evidence:
      - scores.md
      - speed.md
  - Develop:
      - extending.md
      - architecture.md
