{{- if and .Values.runtimeClass.create (not .Values.nri.enabled) -}}
# Pods that give this name as their runtimeClassName run under our handler.
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: {{ .Values.runtimeClass.name | quote }}
handler: {{ .Values.runtimeClass.name | quote }}
{{- end }}
