from payments.providers.adyen.adapter import AdyenAdapter

adapter = AdyenAdapter()
