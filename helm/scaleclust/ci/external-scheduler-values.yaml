scheduler: {external: "tls://dask.example.com:8786"}
tls: {existingSecret: dask-client}
api:
  existingSecret: our-token
  state: {existingClaim: our-claim}
networkPolicy: {apiClients: [], monitoring: []}
