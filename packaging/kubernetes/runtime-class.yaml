---
# Pods that give this name as their runtimeClassName run under our handler.
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: "nvidia"
handler: "nvidia"

