from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("console", "0001_initial")]

    operations = [
        migrations.RenameModel("Tally", "DailyCount"),
        migrations.RenameModel("Mark", "TaskLease"),
    ]
