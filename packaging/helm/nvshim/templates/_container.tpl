{{/* The installer and the uninstaller must see the node in the same way. */}}
{{- define "nvshim.container" -}}
{{- $engine := index .Values.engines .Values.engine -}}
{{- $env := dict
  "RUNTIME" $engine.runtime
  "RUNTIME_CONFIG" (printf "%s/%s" $engine.configDir $engine.configFile)
  "RUNTIME_SOCKET" $engine.socket
  "NVIDIA_RUNTIME_NAME" .Values.runtimeClass.name
  "NVIDIA_RUNTIME_SET_AS_DEFAULT" .Values.setAsDefault
  "NVIDIA_DRIVER_ROOT" .Values.driverRoot
  "DRIVER_ROOT_CTR_PATH" (printf "/host/%s" .Values.driverRoot | clean)
  "TOOLKIT_INSTALL_DIR" .Values.installDir
  "CDI_ENABLED" true
  "NVSHIM_KEEP_ON_EXIT" .Values.keepOnExit
-}}
{{- with .Values.config }}{{ $_ := set $env "NVSHIM_CONFIG" . }}{{ end -}}
{{- if .Values.metrics.enabled }}{{ $_ := set $env "NVSHIM_METRICS_PORT" .Values.metrics.port }}{{ end -}}
{{- if .Values.nri.enabled -}}
  {{- $_ := set $env "ENABLE_NRI_PLUGIN" true -}}
  {{- $_ := set $env "NRI_SOCKET" .Values.nri.socket -}}
  {{- $_ := set $env "NRI_NAMESPACE" (prepend .Values.nri.namespaces .Release.Namespace | join ",") -}}
{{- end -}}
{{- range $name, $value := .Values.env }}{{ $_ := set $env $name $value }}{{ end -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  privileged: true
{{- with .Values.resources }}
resources: {{- toYaml . | nindent 2 }}
{{- end }}
env:
{{- /* Kubernetes would expand $(NAME) in a value, and turn $$ into $. */}}
{{- range $name, $value := $env }}
  - {name: {{ $name | toJson }}, value: {{ $value | toString | replace "$" "$$" | toJson }}}
{{- end }}
volumeMounts:
  - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
  - {name: config, mountPath: {{ $engine.configDir | quote }}}
  - {name: socket, mountPath: {{ dir $engine.socket | quote }}}
  - {name: programs, mountPath: {{ .Values.installDir | quote }}}
  - {name: lock, mountPath: /run/nvidia/toolkit}
  - {name: specs, mountPath: /var/run/cdi}
{{- if .Values.nri.enabled }}
  - {name: nri, mountPath: {{ dir .Values.nri.socket | quote }}}
{{- end }}
{{- end }}
