name: ${metrics}
connect_timeout: 1s
${endpoints}
