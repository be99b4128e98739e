site_name: samediff
site_description: Typed computation graphs with exact gradients, compiled to native code through LLVM.
site_dir: build/site
use_directory_urls: false
strict: true

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

hooks:
  - tools/docs_hooks.py

theme:
  name: material
  font: false # The default fonts come from another host.
  icon:
    logo: material/graph-outline
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: { icon: material/weather-night, name: Switch to dark colours }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: { icon: material/weather-sunny, name: Switch to light colours }
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - navigation.tabs
    - search.highlight
    - toc.follow

extra_css:
  - site.css

markdown_extensions:
  - admonition
  - md_in_html
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search:
      separator: '[\s\-.,:()\[\]=]+'
  - mkdocstrings:
      handlers:
        python:
          paths: [build/api] # tools/api_reference.py writes these stubs.
          options:
            docstring_style: google
            docstring_section_style: list
            docstring_options: { warnings: false, returns_multiple_items: false }
            filters: []
            line_length: 88
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_symbol_type_heading: true
            signature_crossrefs: true

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Guides:
      - Build and differentiate:
          - Graphs: graphs.md
          - Using ops: using-ops.md
          - Gradients: gradients.md
          - Control flow: control-flow.md
          - Updating in place: in-place.md
          - Complex numbers: complex-numbers.md
          - Your own ops: custom-ops.md
          - Editing graphs: editing.md
          - Coming from JAX or PyTorch: from-jax.md
      - Train:
          - Fitting: fitting.md
          - Training steps: training.md
          - Fine-tuning: fine-tuning.md
          - Evaluation: evaluation.md
      - Load and export:
          - ONNX files: onnx.md
          - TensorFlow files: tensorflow.md
          - Keras files: keras.md
          - Training a Keras model: keras-training.md
          - TensorFlow Lite files: tflite.md
          - SameDiff's .fb files: samediff-files.md
          - Deeplearning4j files: deeplearning4j.md
          - Coming from Java: from-java.md
          - Quantised models: quantisation.md
          - Exporting to ONNX: onnx-export.md
      - Language models:
          - Generating text: language-models.md
          - Model files: language-model-files.md
          - Tuning: tuning-language-models.md
      - Debug and deploy:
          - Profiling, debugging and drawing: inspecting.md
          - In production: production.md
          - Several processes and machines: distributed.md
          - GPUs: gpu.md
  - Reference:
      - Python API: api.md # The hooks add the generated pages after this one.
      - Ops: ops.md
      - Command line:
          - Using it: command-line.md
          - All options: commands.md
      - The .samediff file: file-format.md
      - Bad files and limits: limits.md
      - Performance: performance.md
      - Compatibility: compatibility.md
      - Changelog: changelog.md
  - Internals:
      - Architecture: architecture.md
      - The compiler: compiler.md
      - Transforms: transforms.md
      - The runtime and back ends: back-ends.md
      - Importers and exporters: importers.md
      - Extending the compiler: extending.md
      - Contributing: contributing.md
