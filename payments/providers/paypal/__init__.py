from payments.providers.paypal.adapter import PayPalAdapter

adapter = PayPalAdapter()
