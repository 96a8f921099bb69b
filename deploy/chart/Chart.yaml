apiVersion: v2
name: plimsoll
description: An admission controller for Envoy, shared by the pods of an Istio or Envoy Gateway gateway
version: 0.1.0
appVersion: 0.1.0
