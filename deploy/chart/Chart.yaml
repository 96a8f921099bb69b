apiVersion: v2
name: plimsoll
description: An admission controller for Envoy, shared by the pods of an Istio or Envoy Gateway gateway
version: 0.2.0
appVersion: 0.2.0
