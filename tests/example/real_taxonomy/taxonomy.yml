taxonomy: {package: example/kettle, version: 1.0.0, overlay: .headwater/overlay.yml}
corpus: {root: docs}
