site_name: Bitjang
site_description: Runs an LLM agent's tools under least privilege.
use_directory_urls: false
hooks: [scripts/site_files.py]
watch: [README.md, README.ko.md, CONTRIBUTING.md, SECURITY.md]

# The theme's own highlighter comes from the network, so Pygments colours the code instead.
theme: {name: readthedocs, highlightjs: false, navigation_depth: 2}
extra_css: [docs/site.css]
markdown_extensions:
  - codehilite: {guess_lang: false, noclasses: true}
  - toc: {permalink: true}

validation: {omitted_files: warn, absolute_links: warn, anchors: warn}
not_in_nav: /examples/

nav:
  - README.md
  - 한국어: README.ko.md
  - Three ways in:
      - docs/tutorial.md
      - docs/coding-agents.md
      - docs/mcp.md
  - Guides:
      - docs/agent.md
      - docs/integrations.md
      - docs/provenance.md
      - docs/business.md
      - docs/questions.md
      - docs/sandbox.md
  - In production:
      - docs/operations.md
      - docs/audit.md
      - docs/review.md
      - docs/upgrading.md
  - Reference:
      - docs/policy.md
      - docs/rules.md
      - docs/python.md
      - docs/cli.md
      - docs/output.md
      - docs/limits.md
  - Background:
      - docs/threat-model.md
      - docs/architecture.md
      - docs/figures.md
      - CONTRIBUTING.md
      - SECURITY.md
